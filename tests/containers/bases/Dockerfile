# Stand-ins for the three official images that the lab is made from, with their release of Debian,
# versions, users, volumes and signals. systems.py makes `bookworm` and `parts`.
FROM bookworm AS python-3.11-slim-bookworm
COPY settings /
RUN python3 -m venv /usr/local
ENV LANG=C.UTF-8
CMD ["python3"]

FROM bookworm AS postgres-17-bookworm
COPY --from=parts postgresql /opt/postgresql
COPY postgres-entrypoint /usr/local/bin/
ENV PATH=/opt/postgresql/bin:$PATH LANG=C.UTF-8 PGDATA=/var/lib/postgresql/data
RUN useradd --system --uid 999 --home-dir /var/lib/postgresql postgres \
    && install -d -o postgres -g postgres -m 1777 /var/lib/postgresql $PGDATA
VOLUME /var/lib/postgresql/data
STOPSIGNAL SIGINT
ENTRYPOINT ["postgres-entrypoint"]
CMD ["postgres"]

FROM bookworm AS redis-7.4-bookworm
COPY --from=parts redis /opt/redis
ENV PATH=/opt/redis/bin:$PATH
RUN useradd --system --uid 999 redis && install -d -o redis -g redis /data
VOLUME /data
WORKDIR /data
CMD ["redis-server"]
