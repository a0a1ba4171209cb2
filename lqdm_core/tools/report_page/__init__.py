"""The supervisor's page, and its CSV table."""
