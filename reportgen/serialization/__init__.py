"""Write results as JSON, and load the JSON of any release."""
