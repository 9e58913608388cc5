"""The form for a cell, which also shows that cell until its run has a page."""

import contextlib

from flask import abort, request
from werkzeug import Response

from sos_k8strain.core.errors import K8sTrainError
from sos_k8strain.dashboard.jobs import Job, Jobs
from sos_k8strain.dashboard.rendering import go_to, page
from sos_k8strain.history.location import HistoryError
from sos_k8strain.history.reading import History

_MISTAKE_SECONDS = 0.3  # a refusal comes at once, and is then on the first page


class CellPages:
    def __init__(self, history: History | None, jobs: Jobs) -> None:
        self._history = history
        self._jobs = jobs

    def editor(self) -> Response:
        if "id" not in request.args:
            return self._page("")
        job = self._job(request.args["id"])
        if "edit" in request.args:
            return self._page(job.text)
        with contextlib.suppress(HistoryError):  # the output is shown here instead
            if (run := job.run) and self._history and self._history.entry(run):
                return go_to("run", name=run)
        return self._page(job.text, job)

    def submit(self) -> Response:
        text = request.form.get("text", "").replace("\r\n", "\n")  # browsers send every line end so
        try:
            job = self._jobs.submit(text)
        except K8sTrainError as error:
            return self._page(text, refusal=error.report)
        job.ended.wait(_MISTAKE_SECONDS)
        return go_to("cell", id=job.id)

    def interrupt(self) -> Response:
        job = self._job(request.form.get("id", ""))
        job.call.interrupt()
        return go_to("cell", id=job.id)

    def _job(self, wanted: str) -> Job:
        return self._jobs.with_id(wanted) or abort(404, "The dashboard has forgotten that cell. Look among the runs.")

    def _page(self, text: str, job: Job | None = None, refusal: str = "") -> Response:
        others = [each for each in self._jobs.submitted if each is not job]
        is_active = bool(job and job.is_active)  # asked once, and before its error, since it may end meanwhile
        error = job.error if job else refusal
        return page(
            "cell", 400 if refusal else 200, text=text, job=job, is_active=is_active, error=error, others=others
        )
