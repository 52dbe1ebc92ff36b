"""What stands between a user and a forecaster: readings and times in, labelled arrays and files out."""
