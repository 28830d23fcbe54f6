"""The cached APIs."""

from askonce.protocols.base import Api
from askonce.protocols.chat import Chat
from askonce.protocols.completions import Completions
from askonce.protocols.embeddings import Embeddings
from askonce.protocols.messages import Messages
from askonce.protocols.responses import Responses

CHAT = Chat()
COMPLETIONS = Completions()
RESPONSES = Responses()
EMBEDDINGS = Embeddings()
MESSAGES = Messages()

_ALL: tuple[Api, ...] = (CHAT, COMPLETIONS, RESPONSES, EMBEDDINGS, MESSAGES)
APIS: dict[str, Api] = {api.path: api for api in _ALL}
