"""What deployment runtimes accept: their files, and the checks against them."""
