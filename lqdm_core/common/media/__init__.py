"""Images, photos, video and bags, to arrays and back."""
