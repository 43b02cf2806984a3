# After `./dev package`: docker build -f deploy/kubernetes/Dockerfile -t tracerd build/dist
FROM debian:12-slim
COPY tracerd_*.deb /tmp/
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates /tmp/tracerd_*.deb \
 && rm -rf /tmp/tracerd_*.deb /var/lib/apt/lists/*
ENTRYPOINT ["tracerd"]
