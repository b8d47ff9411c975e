"""What all routes share: authentication, paging, uploads and error replies."""
