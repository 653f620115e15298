project = "Model reviews"
html_extra_path = ["extra"]  # copied to the site's root as it is
