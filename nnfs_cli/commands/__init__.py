"""The implementation of each command. These functions read and write files, and print nothing."""
