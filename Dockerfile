FROM python:3.12-slim

# Build with --build-arg EXTRAS=postgres,local to have the local judge too.
ARG EXTRAS=postgres
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]" \
    && rm -r /src \
    && useradd --create-home --uid 10001 spanjudge \
    && install -d -o spanjudge /data

USER spanjudge
WORKDIR /data
VOLUME /data
# Beyond loopback, the server refuses to start without SPANJUDGE_API_KEY.
ENV SPANJUDGE_HOST=0.0.0.0 SPANJUDGE_CACHE_DIR=/data/models
EXPOSE 4317 4318
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/healthz')"]
ENTRYPOINT ["spanjudge"]
CMD ["serve"]
