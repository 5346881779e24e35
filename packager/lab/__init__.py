"""Running a release on the machines that it is meant for."""
