"""The view model of each report section."""
