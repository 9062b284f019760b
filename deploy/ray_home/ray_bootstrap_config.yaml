# Without this file in its HOME, Ray asks the cloud metadata addresses where it runs.
{}
