"""Keeps Django's sessions and cache, through django-redis, at the URL in the first argument."""

import sys

import django
from checks import equal, wait_for
from django.conf import settings

settings.configure(
    SECRET_KEY="only for this test",
    ALLOWED_HOSTS=["testserver"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes"],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware", "django.contrib.auth.middleware.AuthenticationMiddleware"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    CACHES={"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": sys.argv[1]}},
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    SESSION_COOKIE_AGE=3600,
)
django.setup()

# These modules need the settings.
from django.contrib.auth.models import User
from django.core.cache import cache
from django.core.management import call_command
from django.http import HttpResponse
from django.test import Client
from django.urls import path

urlpatterns = [path("whoami", lambda request: HttpResponse(request.user.get_username()))]
call_command("migrate", verbosity=0)
User.objects.create_user("ada", password="secret")

browser = Client()
equal(browser.login(username="ada", password="secret"), True)
equal(browser.get("/whoami").content, b"ada")
assert 3500 < cache.ttl(browser.session.cache_key) <= 3600
browser.logout()
equal(cache.keys("django.contrib.sessions.*"), [])

browser.login(username="ada", password="secret")
equal(browser.get("/whoami").content, b"ada")
session = browser.session
session.set_expiry(1)
session.save()
wait_for("the session to expire", lambda: browser.get("/whoami").content == b"")

cache.set_many({f"page:{i}": {"number": i} for i in range(250)}, timeout=600)
cache.set("hits", 1, timeout=None)
equal(cache.get("page:7"), {"number": 7})
equal(cache.incr("hits", 2), 3)
equal(cache.delete_pattern("page:*"), 250)
equal((cache.keys("page:*"), cache.get("hits"), cache.ttl("hits")), ([], 3, None))

with cache.lock("report", timeout=600):
    equal(cache.lock("report").acquire(blocking=False), False)
equal(cache.lock("report", timeout=600).acquire(blocking=False), True)
