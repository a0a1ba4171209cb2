"""What the nodes share: lifecycle, parameters, subscriptions and messages."""
