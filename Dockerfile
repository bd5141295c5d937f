# Two targets give the same image:
#   source    compiles Lapse here, for a host that has Docker and no Go (the default)
#   prebuilt  takes bin/linux/lapse from the host, and pulls no image
# A builder without BuildKit runs every stage up to its target, so prebuilt comes first.
ARG GO_IMAGE=golang:1.26

FROM scratch AS base
# A new volume takes its owner from this directory.
COPY --chown=65532:65532 deploy/volume/ /data/
USER 65532:65532
ENV PATH=/ LAPSE_DATA=/data
EXPOSE 7400 7480 7500 7600 7600/udp
ENTRYPOINT ["/lapse"]
CMD ["serve"]

FROM base AS prebuilt
# A pattern beside a file that is always there, so that this stage passes on the way to source.
COPY deploy/volume/.keep bin/linux/laps[e] /

FROM ${GO_IMAGE} AS builder
WORKDIR /src
COPY go.mod go.sum ./
RUN ["go", "mod", "download"]
COPY . .
ENV CGO_ENABLED=0
RUN ["go", "build", "-trimpath", "-o", "/out/lapse", "./cmd/lapse"]

FROM base AS source
COPY --from=builder /out/lapse /
