//! The adapter against a real RabbitMQ.
