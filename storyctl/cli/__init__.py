"""The command line, with one module for each command. Only this code prints or exits."""
