"""The model APIs: read a request, judge an answer, fold a stream and replay it."""
