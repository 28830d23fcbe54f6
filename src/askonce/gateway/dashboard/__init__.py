"""The dashboard: one page that holds no data, and asks the admin API for it."""
