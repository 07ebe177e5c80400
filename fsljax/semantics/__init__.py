"""What is known about classes besides their images: word vectors, sentence vectors and attributes."""
