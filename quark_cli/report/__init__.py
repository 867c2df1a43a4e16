"""A page that shows how runs did."""
