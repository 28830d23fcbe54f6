# Untested: this file has not been run. It needs UPSTREAM and ADMIN_TOKEN in the environment.
services:
  askonce:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      ASKONCE_UPSTREAM: ${UPSTREAM:?the upstream URL}
      ASKONCE_ADMIN_TOKEN: ${ADMIN_TOKEN:?any long secret}
      ASKONCE_STORE: redis://redis:6379
      ASKONCE_NAMESPACE: askonce
      ASKONCE_WORKERS: "2"
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["data:/data"]
    stop_grace_period: 40s
    depends_on: [redis]
  redis:
    image: redis:8
    # Entries do not outlive a restart of Redis, so there is nothing to save.
    command: ["redis-server", "--save", "", "--maxmemory", "2gb", "--maxmemory-policy", "volatile-lru"]
volumes:
  data:
