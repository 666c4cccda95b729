"""Pure maths: V-trace, returns, losses, schedules and SOAP."""
