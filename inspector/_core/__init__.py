"""What every layer shares: errors, findings, edit records, progress and displays."""
