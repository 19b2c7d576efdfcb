"""Stand-ins, in memory, for an object store and for a web server that lists no folder."""

from typing import ClassVar

from fsspec.implementations.memory import MemoryFileSystem


class HostError(Exception):
    """Like those of botocore and aiohttp, it is no OSError."""

    def __init__(self, text, status=None):
        super().__init__(text)
        self.status = status


class Buckets(MemoryFileSystem):
    """As with s3fs, `makedirs` creates a bucket, and a folder is only a prefix of names."""

    protocol, cachable = "bucket", False
    store: ClassVar = {}
    pseudo_dirs: ClassVar = [""]
    fault = None
    """Raised by every request."""
    unlisted = None
    """Raised by every listing, and for every absent file."""

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + path.removeprefix("bucket://").strip("/")

    @classmethod
    def empty(cls):
        cls.store.clear()
        cls.pseudo_dirs[:] = ["", "/mine"]
        cls.fault = cls.unlisted = None

    def _request(self, path=None):
        if self.fault:
            raise self.fault
        if self.unlisted and (path is None or self._strip_protocol(path) not in self.store):
            raise self.unlisted

    def _bucket(self, path):
        return "/" + self._strip_protocol(path).split("/")[1]

    def mkdir(self, path, create_parents=True, **_):
        if self._bucket(path) not in self.pseudo_dirs:
            self.pseudo_dirs.append(self._bucket(path))

    def makedirs(self, path, exist_ok=False):
        self.mkdir(path)

    def rmdir(self, path):
        raise FileNotFoundError(path)

    def ls(self, path, **options):
        self._request()
        return super().ls(path, **options)

    def exists(self, path, **_):
        try:
            self._request(path)
            return bool(self.info(path))
        except FileNotFoundError:
            return False

    def cat_file(self, path, *arguments, **options):
        self._request(path)
        return super().cat_file(path, *arguments, **options)

    def pipe_file(self, path, value, **options):
        if self.fault:
            raise self.fault
        if self._bucket(path) not in self.pseudo_dirs:
            raise FileNotFoundError("The specified bucket does not exist")
        return super().pipe_file(path, value, **options)

    @classmethod
    def upload(cls, folder):
        for file in folder.rglob("*"):
            if file.is_file():
                key = file.relative_to(folder.parent).as_posix()
                cls().pipe_file(f"/mine/{key}", file.read_bytes())
        return f"bucket://mine/{folder.name}"
