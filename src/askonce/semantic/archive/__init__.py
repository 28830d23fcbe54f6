"""Where learned questions and evidence are kept: SQLite with usearch, or Redis vector sets."""
