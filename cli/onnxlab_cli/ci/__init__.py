"""What the GitHub Action asks of GitHub."""
