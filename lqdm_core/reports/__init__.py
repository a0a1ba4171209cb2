"""From the hazard map's changes to an event log, photos and a page for people."""
