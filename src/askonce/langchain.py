"""`from askonce.langchain import LangChainCache`. Needs the `langchain` extra."""

from askonce.library.langchain import LangChainCache

__all__ = ["LangChainCache"]
