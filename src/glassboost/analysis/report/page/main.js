// In a notebook's frame, a link to "#trees" would load the notebook's own address.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    byId(link.getAttribute("href").slice(1)).scrollIntoView();
  });
}

const drawRounds = () => Promise.all([drawCurves(), drawDistributions()]);
byId("zoom").addEventListener("change", drawRounds);

Promise.all([drawRounds(), browseFeatures(), browseTrees()]).then(() => {
  document.body.dataset.drawn = Math.round(performance.now());
});
