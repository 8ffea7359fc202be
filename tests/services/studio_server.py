"""Runs under Label Studio's own Python, in its data folder: `studio_server.py prepare|PORT`.

It is `label-studio start` with three users, and with access tokens that expire within a test.
While a file `queued` exists, imports take the path of the paid editions, queued on a thread.
"""

import json
import os
import sys
import threading
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import django
from django.conf import settings
from django.core.management import call_command

USERS = ("bridge", "ann", "bob")


def add_users():
    from organizations.models import Organization
    from users.models import User

    users = [User.objects.create_user(email=f"{name}@example.org") for name in USERS]
    team = Organization.create_organization(created_by=users[0], legacy_api_tokens_enabled=True)
    for user in users:
        team.add_user(user)
        user.active_organization = team
        user.save()
    return {name: user.auth_token.key for name, user in zip(USERS, users, strict=True)}


def queue_imports_on_request():
    from data_import import api

    def in_background(job, *arguments, on_failure, **_):
        def run():
            try:
                job(*arguments)
            except Exception:
                on_failure(SimpleNamespace(args=arguments), None, *sys.exc_info())

        threading.Timer(0.2, run).start()

    class Edition:
        def __getattr__(self, name):
            is_paid = name == "VERSION_EDITION" and Path("queued").exists()
            return "Enterprise" if is_paid else getattr(settings, name)

    api.settings, api.start_job_async_or_sync = Edition(), in_background


if __name__ == "__main__":
    sys.path[0] = find_spec("label_studio").submodule_search_locations[0]
    os.environ["DJANGO_SETTINGS_MODULE"] = "label_studio.core.settings.label_studio"
    settings.SIMPLE_JWT = {"ACCESS_TOKEN_LIFETIME": timedelta(seconds=4)}
    django.setup()
    if sys.argv[1] == "prepare":
        call_command("migrate", verbosity=0)
        Path("tokens.json").write_text(json.dumps(add_users()))
    else:
        queue_imports_on_request()
        call_command("runserver", "--noreload", "--skip-checks", f"127.0.0.1:{sys.argv[1]}")
