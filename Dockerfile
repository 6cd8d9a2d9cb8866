# One image for workers, the scheduler and one-off runs.
FROM python:3.12-slim

# Build with --build-arg EXTRAS=local for the embedded models.
ARG EXTRAS=""
COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src${EXTRAS:+[$EXTRAS]}" \
    && useradd --uid 1000 --create-home rowcall \
    && install -d -o rowcall /jobs

USER 1000
WORKDIR /jobs
CMD ["rowcall", "worker"]
