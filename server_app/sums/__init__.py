"""Totals over devices: which the server may have, and how it gets them."""
