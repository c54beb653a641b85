"""What runs in the worker process. That may be another environment, with Python 3.9 and only numpy and a runtime."""
