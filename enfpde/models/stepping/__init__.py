"""What the models share that step a whole frame forward on the training points."""
