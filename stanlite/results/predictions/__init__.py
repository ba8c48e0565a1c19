"""What a program derives from draws: generated quantities, log likelihoods and predictions."""
