"""Refuses a lease to a superseded job attempt.

A worker that froze between starting a job and taking its lease would otherwise repeat the job when it resumes.
"""

from multiagent.service.runner import current_job
from multiagent.store import Conversations
from multiagent.store.conversations import lost_lease
from multiagent.store.database import Sql

# The row lock orders this against a takeover, which then finds the new ticket and deletes it.
IS_LATEST_ATTEMPT_SQL = "SELECT 1 FROM jobs WHERE number = ? AND attempts = ? FOR SHARE"


class FencedConversations(Conversations):
    def find(self, sql: Sql, name: str, user: str | None, *, create: bool = False) -> tuple[int, str | None]:
        """Also raise StoreError if the calling job was taken over or deleted. `lease` calls this to issue a ticket."""
        found, job = super().find(sql, name, user, create=create), current_job.get(None)
        if job and job.conversation == name and not sql(IS_LATEST_ATTEMPT_SQL, job.number, job.attempts):
            raise lost_lease()
        return found
