"""The app in the browser. Its screens call the workflows and show their results."""
