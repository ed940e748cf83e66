"""What a trained model is used for. `Model` has a method for each."""
