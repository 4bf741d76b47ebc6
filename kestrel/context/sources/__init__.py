"""The daemon's outside sources: fetched and parsed off the order path, and kept in the journal."""
