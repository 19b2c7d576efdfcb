"""The `chibi` command with tiny segments and chunks, so that most moments are near a write."""

from chibi_fn.cli import main
from chibi_fn.execution import imaging, segment
from scenes.runs import small_chunks

segment.SEGMENT_SECONDS = 0.02
imaging.make_plan = small_chunks
main(prog_name="chibi")
