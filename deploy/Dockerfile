# Untested: this image has not been built or run.
# From the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.13-slim
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip install --no-cache-dir "/source[all]" && rm -r /source \
    && useradd --create-home askonce && install -d -m 700 -o askonce /data
USER askonce
ENV ASKONCE_HOST=0.0.0.0 ASKONCE_DATA_DIR=/data HF_HOME=/data/models XDG_CACHE_HOME=/data/cache
VOLUME /data
EXPOSE 8470
HEALTHCHECK --start-period=5m \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8470/_askonce/health')"]
ENTRYPOINT ["askonce"]
CMD ["serve"]
