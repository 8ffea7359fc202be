# The whole loop on one machine: docker compose up --build
name: confacq

x-confacq: &confacq
  build: .
  init: true
  volumes: [data:/data]
  environment: &environment
    CONFACQ_BROKERS: kafka:9092
    CONFACQ_PREFIX: demo
  depends_on:
    kafka: {condition: service_healthy}
    files: {condition: service_completed_successfully}

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:19092:19092"]
    volumes: [kafka:/var/lib/kafka/data]
    # Setting one KAFKA_ variable drops all of the image's defaults.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
      KAFKA_LISTENERS: PLAINTEXT://:9092,HOST://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092,HOST://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 30s
      start_period: 60s

  # Writes the daemon's training file and the oracle's answers, and ends.
  files:
    <<: *confacq
    command: python -m producers.river_data ImageSegments --files .
    depends_on: {}

  daemon:
    <<: *confacq
    command: confacq run --train train.csv --budget 100 --horizon 2210 --state state
    restart: unless-stopped
    stop_grace_period: 15s
    ports: ["127.0.0.1:9464:9464"]
    environment:
      <<: *environment
      CONFACQ_METRICS_HOST: 0.0.0.0
      CONFACQ_METRICS_PORT: 9464
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - >-
          import os, urllib.request as web;
          web.urlopen('http://127.0.0.1:' + os.environ['CONFACQ_METRICS_PORT'] + '/health')
      interval: 10s
      start_period: 60s

  producer:
    <<: *confacq
    command: python -m producers.river_data ImageSegments --rate 200

  oracle:
    <<: *confacq
    command: python -m consumers.oracle stream.csv
    restart: unless-stopped

volumes:
  data:
  kafka:
