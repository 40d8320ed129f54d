{
  const unfold = (hash) => document.getElementById(hash.slice(1))?.closest("details")?.setAttribute("open", "");
  // A second click on the same link changes no address.
  document.addEventListener("click", ({ target }) => target.matches("a[href^='#']") && unfold(target.hash));
  addEventListener("hashchange", () => unfold(location.hash));
  unfold(location.hash);

  let openedToPrint = [];
  addEventListener("beforeprint", () => {
    openedToPrint = [...document.querySelectorAll("details.fold:not([open])")];
    for (const fold of openedToPrint) fold.open = true;
  });
  addEventListener("afterprint", () => openedToPrint.forEach((fold) => (fold.open = false)));
}
