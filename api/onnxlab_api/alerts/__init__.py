"""Alerts about a name that got worse, and the channels through which people hear of them.

- `routes`, `service`: list, acknowledge and accept alerts.
- `lifecycle`: opens and closes an alert, and queues the messages that say so.
- `check_alerts`, `findings`: which alerts a failed check opens, and which commit they blame.
- `channels`, `encryption`: a project's channels, whose URLs are stored encrypted.
- `outbox`: delivers queued messages, and tries again after a failure.
- `sending`, `webhook`, `apprise_child`: one attempt to send one message.
- `addresses`, `failures`: where a channel may send, and the words for a failed attempt.

The alerts for a step in a series are opened by `onnxlab_api.watch.alerting`.
"""
