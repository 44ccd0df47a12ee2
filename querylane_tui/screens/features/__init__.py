"""One module or package for each feature. A feature knows neither the workspace nor another feature."""
