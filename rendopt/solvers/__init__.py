"""The methods that fit a scene's parameters: gradient descent, pose search and remeshing."""
