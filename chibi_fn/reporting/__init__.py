"""What users take from a run: tables, figures, the page and exports."""
