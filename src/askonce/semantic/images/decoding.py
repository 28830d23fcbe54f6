"""Open an inline image, within limits."""

import io

from PIL import Image, ImageOps

from askonce.core.errors import AskonceError

MAX_BYTES = 20 * 2**20
MAX_PIXELS = 26_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
_EIGHT_BIT_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "CMYK"}


class ImageError(AskonceError):
    """The image cannot be compared, so its request gets no semantic hit."""


def decode(data: bytes) -> Image.Image:
    """The upright picture. Its size is checked from the header, before any pixel is unpacked."""
    if len(data) > MAX_BYTES:
        raise ImageError(f"the image is larger than {MAX_BYTES >> 20} MiB")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise ImageError(f"the image has more than {MAX_PIXELS:,} pixels")
        if getattr(image, "is_animated", False) or image.mode not in _EIGHT_BIT_MODES:
            raise ImageError("animations and images of more than 8 bits a channel are not compared")
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except ImageError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageError(f"the image has more than {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Pillow's decoders share no narrower base
        raise ImageError(f"the image is not a whole {', '.join(_FORMATS)} file") from error
    return image
