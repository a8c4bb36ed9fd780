"""The project file, which describes a whole repository, and comparing two repositories."""
