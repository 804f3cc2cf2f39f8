"""What every layer needs: the error that users see, logging, and thread safety."""
