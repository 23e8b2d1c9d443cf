"""What differs between Windows and Linux in files, processes and terminals."""
