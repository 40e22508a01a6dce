"use strict";

// Start the page. This script runs last.

staticTables.forEach((table, index) => makeTableSortable(table, `sort${index + 1}`));
document.querySelectorAll("details").forEach((details, index) => bindDetails(details, `open${index + 1}`));
observePlots();
Promise.all(startupTasks).then(() => {
  view.revealTarget();
  document.body.dataset.ready = "true";
});
